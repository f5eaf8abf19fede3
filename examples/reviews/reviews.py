import headrace as hr

WITH_PRODUCTS = """
    SELECT id, rating_day AS day, rating_stars AS stars, sku, name, price
    FROM input LEFT JOIN products USING (sku)
    ORDER BY id
"""


@hr.workflow
def reviews(url: str):
    """Save every review, with its product."""
    return (
        hr.read(url, records="/reviews", paginate="next")
        >> hr.flatten("rating")
        >> hr.sql(WITH_PRODUCTS, {"products": hr.read("shop.sqlite", table="products")})
        >> hr.write("reviews.parquet", mode="replace")
    )


if __name__ == "__main__":
    import stand_in

    with stand_in.api() as url:
        print(reviews(url).run().rows, "reviews")
