"""What each command does, as a function in the module of the same name.

They tell of their work through the `coinassay` logger, and print nothing.
"""
