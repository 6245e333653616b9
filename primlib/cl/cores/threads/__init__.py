"""How a kernel shares out its items among work-items or CPU threads."""
