// Package live checks the quick start against huggingface.co, with real models.
// It holds only tests, behind the build tag live, and stays out of CI.
package live
