"""The one door to Lance data.

``access`` is the kernel: ``access.tables.open_table`` decides, audits and returns a handle. Each other package is a
feature, which takes that handle and reaches the data only through the kernel's public names.
"""
