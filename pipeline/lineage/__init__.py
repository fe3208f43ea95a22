"""What happened, as ML Metadata recorded it. No TensorFlow here."""
