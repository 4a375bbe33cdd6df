"""Reads HCL into exact values with positions. Imports what `config` may."""
