"""The review loop: a page on which a person labels rows, in an order that teaches most and keeps the bound honest."""
