"""Find the regions in which two models differ."""
