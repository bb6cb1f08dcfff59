"""JAX code and graph edits that several families of passes share. No level names them."""
