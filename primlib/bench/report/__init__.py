"""What the bench tool prints, saves and plots."""
