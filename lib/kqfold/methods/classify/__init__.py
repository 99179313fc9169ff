"""Methods that tell patients from controls by their tracts."""
