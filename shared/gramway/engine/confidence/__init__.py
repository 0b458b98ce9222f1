"""Say how sure the model was of each value in an answer or a call."""
