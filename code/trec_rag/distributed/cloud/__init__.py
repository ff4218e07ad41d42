"""Running workers on rented hosts."""
