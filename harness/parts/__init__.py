"""What models, encoders and resamplers have in common."""
