"""What each instruction of the machine code asks of the hardware."""
