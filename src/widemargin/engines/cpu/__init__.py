"""Kernel values on this machine's cores, from dense or sparse rows."""
