"""Items' text and the user's own vectors, as dense features and nearest neighbours."""
