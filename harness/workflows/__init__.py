"""What each command does, from the workspace folder to its result."""
