"""A model as an ONNX graph: for other programs to run, and for one row at a time."""
