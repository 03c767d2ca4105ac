"""From a program to the machine code of one GPU, and what that code says of each kernel."""
