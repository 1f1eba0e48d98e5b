"""`Detector`, and the pipeline that connects the stages."""
