"""A subject's own bundles: tracked on their FODs under an atlas's guidance, and measured."""
