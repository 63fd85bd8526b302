"""Element-wise operators, and stencils, which also read an element's neighbours."""
