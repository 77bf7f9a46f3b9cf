"""The job that erases rows, and its receipts."""
