"""Each API's request bodies and errors. Nothing else asks which API it is."""
