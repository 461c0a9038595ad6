"""Using a trained model: detecting, scoring, predicting, importing and exporting."""
