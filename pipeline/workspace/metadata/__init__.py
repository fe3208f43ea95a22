"""The runs that ML Metadata has recorded. No TensorFlow here."""
