"""Results in words and pictures. Matplotlib loads only when one is drawn."""
