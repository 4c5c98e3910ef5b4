"""The page that `report` writes. `content` computes its figures, and `html` renders them."""
