"""Members' stored outputs: the file format, the journals behind it, and their form in memory."""
