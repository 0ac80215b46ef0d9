import pytest

from tests.mappers.text.notes import note, text_of, values_of


def test_the_papers_example_gives_every_value_and_a_text_without_them(reader, shared):
    lines = (shared / "papers" / "mycoplasma-fusion.txt").read_text(encoding="utf-8").splitlines()
    first = lines.index("Field\tDescription") + 1
    stream = reader().read([note("\n".join(row.replace("\t", ": ") for row in lines[first : first + 3]))])
    assert values_of(stream) == (
        "temperature=36.2 heart_rate=120 respiratory_rate=36 systolic_bp=104 diastolic_bp=52 spo2=95 "
        "wbc=11.15 lymphocytes_percent=45.9 neutrophils_percent=45.5 hemoglobin=117 platelets=320 crp<0.5 "
        "ph=7.436 pco2=36.6 po2=106 so2=98.6 potassium=3.1 sodium=139 lactate=2 bicarbonate=24.2 "
        "base_excess=6.6 alt=18 creatinine=32 urea=3.6"
    )
    assert [passage.section for passage in stream.passages] == ["examination", "laboratory"]
    assert stream.passages[0].text == lines[first].partition("95%, ")[2]
    assert not any(map(str.isdigit, text_of(stream)))


@pytest.mark.parametrize("chinese", [False, True])
def test_every_item_is_extracted_by_a_name_in_each_language(reader, rules, catalogue, chinese):
    def extracts(item, name):
        phrase = max(item.scale, key=len, default=None)
        value = item.scale[phrase] if phrase else round((item.low + item.high) / 2, 1)
        unit = "" if item.convert(1, "") else item.unit
        stream = reader().read([note(f"{name} {phrase or value} {unit}")])
        return [(found.item, found.value) for found in stream.extracted] == [(item.key, value)]

    def names(item):
        known = item.names + (rules.items[item.key].names if item.key in rules.items else ())
        return [name for name in known if (max(name) > "\u3400") == chinese]

    missed = [
        item.key for item in catalogue.items.values() if not any(extracts(item, name) for name in names(item))
    ]
    assert missed == []


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("T36.5℃ P120次/分 BP90/60mmHg", "temperature=36.5 heart_rate=120 systolic_bp=90 diastolic_bp=60"),
        ("T 38.5 P 120 R 30", "temperature=38.5 heart_rate=120 respiratory_rate=30"),
        ("Temp 101.3", "temperature=38.5"),
        ("体温38度5", "temperature=38.5"),
        ("体温38。5℃", "temperature=38.5"),
        ("Ｔ ３８．５℃", "temperature=38.5"),
        ("T 38,5 C; pH 7,436", "temperature=38.5 ph=7.436"),
        ("BP 12/8 kPa", "systolic_bp=90.008 diastolic_bp=60.005"),
        ("WBC 11.2×10⁹/L↑，PLT 320×109/L，RBC 4.5*10^12/L", "wbc=11.2 platelets=320 rbc=4.5"),
        ("WBC 11,500/uL", "wbc=11.5"),
        ("WBC (x10^9/L): 11.2", "wbc=11.2"),
        ("| WBC | 11.2 | x10^9/L | 4-10 |", "wbc=11.2"),
        ("白细胞 11.2 ↑ 4-10 10^9/L", "wbc=11.2"),
        ("Hb 11.2 L g/dL (12-16)", "hemoglobin=112"),
        ("45% neutrophils 30% lymphocytes", "neutrophils_percent=45 lymphocytes_percent=30"),
        ("neutrophils 45% lymphocytes 30%", "neutrophils_percent=45 lymphocytes_percent=30"),
        ("Neutrophils 6.2 x10^9/L (65%)", "neutrophils=6.2 neutrophils_percent=65"),
        ("PCT 0.25%, PCT 0.25 ng/mL", "plateletcrit=0.25 procalcitonin=0.25"),
        ("Cl-102 mmol/L, BE-3.2 mmol/L, Na+139 mmol/L", "chloride=102 base_excess=-3.2 sodium=139"),
        ("CRP less than 5 mg/L, CRT<2s", "crp<5 capillary_refill<2"),
        ("①CRP 20mg/L ②血沉30mm/h", "crp=20 esr=30"),
        ("GCS 15/15", "gcs=15"),
        ("尿蛋白阳性(++)", "urine_protein=2"),
    ],
)
def test_values_are_read_however_they_are_written_and_leave_the_text(reader, text, values):
    stream = reader().read([note(text)])
    assert values_of(stream) == values
    assert not any(character in "0123456789" for character in text_of(stream))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (
            "尿常规：白细胞(++)，蛋白-，pH 6.0。血糖5.5mmol/L",
            "urine_wbc_grade=2 urine_protein=0 urine_ph=6 glucose=5.5",
        ),
        ("Urinalysis:\nWBC 20/uL\npH 6.5\n\nWBC 9000/uL", "urine_wbc=20 urine_ph=6.5 wbc=9"),
        ("大便常规：白细胞+，隐血阴性", "stool_wbc=1 stool_occult_blood=0"),
        ("CSF: WBC 5/uL, glucose 3.2 mmol/L, serum glucose 5 mmol/L", "glucose=5"),
        ("VBG: pH 7.30, lactate 2 mmol/L", "venous_ph=7.3 lactate=2"),
        ("Oxygen saturation 95%. ABG: oxygen saturation 98%", "spo2=95 so2=98"),
        ("Poor urine output, sodium 150 mmol/L", "sodium=150"),
        ("3天前体温39℃，今日体温38℃", "temperature=38"),
        ("Cr 90 umol/L (baseline 60), K 4.1 mmol/L", "creatinine=90 potassium=4.1"),
        ("Hb 90 g/L, down from 110 g/L last month", "hemoglobin=90"),
        ("2024-03-01 CRP 80mg/L，2024-03-12 CRP 20mg/L", "crp=20"),
        ("Tmax 39.5, HR 98", "heart_rate=98"),
        ("6% bands and 9% lymphocytes", "bands_percent=6 lymphocytes_percent=9"),
        ("Differential: neutrophils 71%", "neutrophils_percent=71"),
        ("No fever (T 36.7)", "temperature=36.7"),
        ("大便常规：OB阳性。血Na 131mmol/L", "stool_occult_blood=1 sodium=131"),
        ("Brought by her mother, T 38.1", "temperature=38.1"),
    ],
)
def test_context_decides_the_item_and_the_time(reader, text, values):
    assert values_of(reader().read([note(text)])) == values


@pytest.mark.parametrize(
    "text",
    [
        "WBC 12.3, CRP 40, Na 139",
        "CRP 40 U/L",
        "pH 74.36",
        "Glucose 5 mg/kg/min",
        "HR 120-130",
        "Temp 38.5 to 39 C",
        "体温38.5℃~39℃",
        "尿白细胞 5-10/HP",
        "Ferritin 1,200 ng/mL",
        "BE - 3 mmol/L",
        "Weight 7 lb 8 oz",
        "Reference: CRP <5 mg/L",
        "Gave potassium 20 mmol/L",
        "予葡萄糖 50g/L",
        "Keep sats 92%",
        "Return if temperature 38.5",
        "No fever >38 C",
        "体温38.5以上",
        "Fever 36 hours",
        "发热40天",
        "BP 12/03/2024",
        "Mother had a temp of 39 C",
        "Hb 9 g/dL last month",
        "Labs from 3 January:\nCRP 80 mg/L\nWBC 20 x10^9/L",
        "周四中午开始发烧38度",
        "出生体重3.2kg",
        "Fetal heart rate 140 bpm",
        "前白蛋白 150mg/L",
        "Urine sodium 20 mmol/L",
        "Atypical lymphocytes 5%",
        "O2 2 L 95%",
        "It should be 5 mmol/L",
        "Bed R 36",
        "Fever 36 hr",
        "Knee pain 2 falls",
        "CRP 20，30mg/L",
        "ALT and AST were 88 U/L and 102 U/L",
        "ECG: PR 160",
        "LE 2+ edema",
    ],
)
def test_a_number_that_is_not_a_current_result_stays_in_the_text(reader, text):
    stream = reader().read([note(text)])
    assert values_of(stream) == ""
    assert text_of(stream) == text.replace("℃", "°C")


def test_history_sections_give_no_numbers(reader):
    stream = reader().read([note("Family history: glucose 12 mmol/L\n既往史：血压160/100mmHg\nExam: HR 90")])
    assert values_of(stream) == "heart_rate=90"


@pytest.mark.parametrize(
    ("text", "rest"),
    [
        ("Alert, T 38.5, HR 120, no rash.", "Alert, no rash."),
        ("神清，T 38.5℃，咽红。", "神清，咽红。"),
        ("Fever of 102F, cough", "Fever, cough"),
        ("Leukocytosis (WBC 15 x10^9/L) noted", "Leukocytosis noted"),
        ("- T: 38.1 C\n- HR: 120\n- Looks tired", "- Looks tired"),
        ("No rash, T 38.5, cough", "No rash; cough"),
        ("No rash, T 38.5. HR 100, cough", "No rash. cough"),
    ],
)
def test_the_text_is_mended_where_a_value_was(reader, text, rest):
    assert text_of(reader().read([note(text)])) == rest
