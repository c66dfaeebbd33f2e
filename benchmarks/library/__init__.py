"""Programs with a library call in their inner loop. The `programs` suite runs them too."""
