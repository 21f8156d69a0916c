"""Parse the forms in which people save class names. Each parser returns every reading that its text allows."""
