"""What a kernel is made of: scalar expressions, buffers and loop nests."""
