"""Running an evaluation's episodes, here or on Ray, and resuming."""
