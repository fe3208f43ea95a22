"""Boosted trees and a linear model of text: fitted by libraries, and served as TensorFlow ops."""
