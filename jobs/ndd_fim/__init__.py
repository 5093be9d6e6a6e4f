"""NDD-FIM: level-wise mining across sites."""
