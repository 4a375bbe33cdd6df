"""Internal. Pure, synchronous decisions: no clock, no I/O, no logging."""
