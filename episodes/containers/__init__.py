"""The containers that formats are built from, and the tracks that find frames in them."""
