"""Early calls, with which a kernel asks for its weights while a shared launch still waits for the step before it.

A kernel for CPUs takes them if its grid has at most two dims and its source holds `DECLARATION`. Then `early_call` is 0
when the work-group runs, and 1, 2, 3... in the calls before that. An early call must only prefetch, and then return.
"""

DECLARATION = "const index_t early_call = get_group_id(2);"
