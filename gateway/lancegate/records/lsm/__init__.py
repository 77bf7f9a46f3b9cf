"""Which tables may have fresh rows, so that the scheduler need not open the others."""
