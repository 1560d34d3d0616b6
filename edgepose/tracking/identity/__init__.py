"""Who is who: appearance descriptors, association of tracks with candidates, and re-identification."""
