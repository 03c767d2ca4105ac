"""What to tell a kernel's author: which lines take the time, and what each fix would gain."""
