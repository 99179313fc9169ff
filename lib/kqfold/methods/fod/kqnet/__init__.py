"""kqnet: learned corrections alternating with exact data consistency."""
