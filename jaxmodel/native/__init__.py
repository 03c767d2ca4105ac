"""Python that writes native code, through LLVM. Nothing here knows of GPUs.

A function that works on `Value`s computes nothing when it is called: it appends to the LLVM function being written.
"""
