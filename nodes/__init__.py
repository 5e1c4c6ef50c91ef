"""The two kinds of node, the decisions that they make, and the protocol between them."""
