"""Neural models made of an item table and an encoder of histories."""
