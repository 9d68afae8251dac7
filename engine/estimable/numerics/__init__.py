"""Linear algebra and distributions: arrays in, arrays out."""
