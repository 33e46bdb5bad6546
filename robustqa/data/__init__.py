"""Reading data files into examples, and splitting examples into windows."""
