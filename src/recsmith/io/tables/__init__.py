"""The one table reader: any format, separator or encoding in, named columns out."""
