from recsmith.models.language.sasrec_distilled import SASRecDistilled as SASRecDistilled  # TRANSITIONAL
