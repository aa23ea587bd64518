"""What a recording's columns mean: the role of each, how episodes end, and the kind of each number."""
