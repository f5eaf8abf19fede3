import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_a_wheel_does_the_main_job_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site")
    assert Path("site/headrace/py.typed").exists()
    assert "MIT" in next(Path("site").glob("*.dist-info/licenses/LICENSE")).read_text()
    program = f"""if True:
        import sys; sys.path.insert(0, "site")
        import headrace as hr
        assert "site/headrace" in hr.__file__
        orders = hr.read({str(ROOT / "examples/orders/orders.csv")!r}) >> hr.where("amount > 0")
        load = hr.write("shop.duckdb", table="orders", key="order id")
        print((orders >> load).run(record=True).rows)
    """
    assert subprocess.check_output([sys.executable, "-c", program]) == b"3\n"
