"""Internal. Reads HCL into exact values with positions."""
