"""The spaces that manifold-valued layers work in."""
