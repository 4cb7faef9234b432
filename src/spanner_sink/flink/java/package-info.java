/**
 * The bridge from Flink to a Python worker. It carries rows, checkpoints, state and metrics, and
 * knows nothing about Spanner.
 *
 * <p>jar.py compiles it with Janino, the compiler inside Flink, so that users need no JDK. Janino
 * has no lambdas and erases type arguments, which is why results of generic methods are cast. It
 * also misreads the type of JsonNode.get, so JSON is read with JsonNode.required.
 */
package spannersink;
